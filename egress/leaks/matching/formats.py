from egress.leaks.formats import FORMAT_NAMES
from egress.leaks.regexes import check_pattern
from egress.leaks.tokens import holds_secret

__all__ = ["FORMAT_NAMES", "check_pattern", "holds_secret"]
