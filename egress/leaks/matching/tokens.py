from egress.leaks.tokens import standard_tokens

__all__ = ["standard_tokens"]
