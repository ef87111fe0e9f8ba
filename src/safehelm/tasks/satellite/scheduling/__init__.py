"""`safehelm plan`: from a policy, a user's files and the present state to a schedule."""
