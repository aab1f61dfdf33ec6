"""The parts of compare.py. Only those that make or train a model import PyTorch."""
