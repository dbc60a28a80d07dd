# The releases that stand in for missing system packages: an address and its SHA-256.
