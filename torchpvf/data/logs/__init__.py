"""Reading logs: a source gives named columns, the columns get roles, and the rows are put in order and joined."""
