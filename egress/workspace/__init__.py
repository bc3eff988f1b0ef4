"""The workspace: a copy goes in, and its changes come back for review. No Docker here."""
