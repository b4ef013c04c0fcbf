"""Flow control: the limits for each host, each address and each process."""
