"""The learners, which fit models to the transformed examples, and the blend that joins them."""
