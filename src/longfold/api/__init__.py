"""The public operations: train, evaluate, audit, suggest, compare, export and batch prediction."""
