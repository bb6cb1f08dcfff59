"""Mathematical functions as expressions, which vectorise like any others."""
