"""Identity and access: users, groups, keys and policies, and the evaluator that decides from them."""
