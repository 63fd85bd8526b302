# These run only when named, as `make check-kernels` does under Oclgrind, which also checks their results.
collect_ignore_glob = ["test_*small_odd_sizes.py"]
