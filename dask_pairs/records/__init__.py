"""The binary record format and its operators: encode, partition, group and join."""
