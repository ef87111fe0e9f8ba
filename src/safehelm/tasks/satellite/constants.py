"""Fixed numbers of the satellite scenario, in SI units."""

import math

TICK_S = 0.5
ORBIT_S = 6052.413088  # the "orbit" of every norm and horizon: a circle 800 km above the sphere
DAY_S = 86_400

EARTH_RADIUS_M = 6_378_136.6
EARTH_MU_M3_S2 = 3.986004415e14
EARTH_SPIN_RAD_S = math.radians(360.9856235) / DAY_S
ELLIPSOID_RADIUS_M, ELLIPSOID_ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS-84
MEAN_RADIUS_KM = 6371.0  # bsk_rl measures altitude from it
REENTRY_RADIUS_M = EARTH_RADIUS_M + 200e3
SUN_MU_M3_S2 = 1.3271244002e20
SUN_RADIUS_M = 695_000e3
SOLAR_FLUX_W_M2 = 1361.0
AU_M = 149_597_870_693.0
RAD_S_PER_RPM = math.pi / 30

CHARGE, DOWNLINK, DESAT, IMAGE = range(4)  # modes; action IMAGE + k images slot k
MODE_NAMES = ("charge", "downlink", "desat", "image")
MODE_TICKS = (120, 600, 120, 600)  # the longest that each mode runs
LONGEST_STEP_S = max(MODE_TICKS) * TICK_S
SLOTS = 32
ACTIONS = IMAGE + SLOTS

MOST_TARGETS, MOST_STATIONS = 100_000, 100
MOST_ECCENTRICITY = 0.01

DENSITY_BINS = 20
DENSITY_BIN_S = 180.0
LOOKAHEAD_S = 60_000.0  # how far past the flown span the slots are filled from
NO_ECLIPSE_ORBITS = 1.25  # eclipse times are capped here; recurring ones are always nearer
ANY_SUN_SINE = -2.0  # a least sine of the Sun's elevation that always holds
NEVER_S = 1e9  # the time of a table entry that holds nothing
