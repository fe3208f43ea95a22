"""The gate scores models on the test split and decides whether the candidate may go live.

`scorer` and `tallier` turn batches of rows into a `tally` of metric sums. `rules` turns the merged
tally into a verdict, and `reasons` words it.
"""
