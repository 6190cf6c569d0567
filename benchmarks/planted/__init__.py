"""Random awkward jobs, each with a good mapping built in, which the search must match."""
