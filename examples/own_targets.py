"""From your own spacecraft, targets and stations to a day's schedule.

Give a run folder as the argument, to plan with a trained policy in place of greedy.
"""

import sys
from pathlib import Path

import safehelm

made = safehelm.plan(
    sys.argv[1] if sys.argv[1:] else "satellite:greedy",
    shield="rule",  # without this line, a safer shield is first derived for the spacecraft
    config=Path(__file__).parent / "mission" / "sun-synchronous.toml",
    settings={
        "state.battery": 0.6,
        "state.imaged": ["Vesuvius"],
        "state.outages": [{"station": "Kiruna", "end": "2027-03-20T12:00Z"}],
    },
    out="schedule.csv",
)
print(f"{made['images']} of {made['targets']} volcanoes are in {made['file']}. Left out:")
for reason, count in made["left_out"].items():
    print(f"{count:4} because {reason}")
