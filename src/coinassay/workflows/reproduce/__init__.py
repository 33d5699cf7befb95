"""`coinassay reproduce`: the studies of Gort et al. (2022), and their tables and figures."""
