"""The workspace: a copy goes in, and its changes come back for review. No Docker here.

The steps are `snapshot`, `collect`, `selection` and `apply`; `changes` is what passes between them.
"""
