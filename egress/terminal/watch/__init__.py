"""`egress watch`. Only `app`, `lines`, `panel` and `row_list` import Textual, which is slow."""
