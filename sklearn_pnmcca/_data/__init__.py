"""Policy on data: its summary, checks, outliers and missing cells."""
