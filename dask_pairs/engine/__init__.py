"""Plans a job, and runs it on Dask within a memory limit. The entry point is `runner`."""
