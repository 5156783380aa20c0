"""What the pages of runs and studies are made of: verdicts, tables and figures."""
