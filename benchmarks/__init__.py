"""The measurements that the manual quotes. Run each as `python -m benchmarks.NAME`."""
