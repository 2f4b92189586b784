"""Takes the steps of remedies. gate/policy/remedy.py decides which comes next."""
