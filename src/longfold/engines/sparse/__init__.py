"""The `fast` engine: hashed n-grams, linear SVMs, and learned pooling of segment scores.

1. `text/` turns bytes into segments of feature ids.
2. `solver.py` fits one-versus-rest SVMs, with three cross-validation folds in the same pass.
3. `pooling.py` scores each document and segment, and pools the segments' scores.
4. `combiner.py` stacks the out-of-fold pools into logits.

`scoring.py` fuses steps 1, 3 and 4 for inference. `extreme.py` is the variant for many classes.
"""
