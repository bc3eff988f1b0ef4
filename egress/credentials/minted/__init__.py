"""`kind: minted`: the tokens that a login endpoint issues are kept, and dummies go on."""
