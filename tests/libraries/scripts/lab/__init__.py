import os

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "2"
os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
