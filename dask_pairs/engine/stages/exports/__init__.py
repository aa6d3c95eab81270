"""The stages that write `save_clusters` and `save_errors`."""
