"""`kind: aws`: the workload signs with dummies, and the gateway signs again."""

KEY_ID = "AWS_ACCESS_KEY_ID"
SECRET_KEY = "AWS_SECRET_ACCESS_KEY"
SESSION_TOKEN = "AWS_SESSION_TOKEN"
VARIABLES = (KEY_ID, SECRET_KEY, SESSION_TOKEN)
"""Each names a secret, its dummy and the workload's variable."""

KEY_NAME = "AWS_ACCESS_KEY_NAME"
"""The secret in place of KEY_ID where the id is a user's name, as S3's imitators allow.

Files and buckets hold such a name too, so it must not be searched for or scrubbed. The value has
KEY_NAME_MARK before the name, so that nothing else holds it.
"""
KEY_NAME_MARK = b"egress-aws-key-name/"
