"""What each file format and database can do, and the one procedure that loads them all."""
