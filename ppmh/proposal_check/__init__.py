"""`check_proposal`: tests by simulation whether a proposal is what it claims."""
