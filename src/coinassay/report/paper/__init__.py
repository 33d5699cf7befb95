"""The tables and figures of Gort et al. (2022), with the published numbers beside ours."""
