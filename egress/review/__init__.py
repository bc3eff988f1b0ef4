"""Reading past runs: queries, the report and the exports."""
