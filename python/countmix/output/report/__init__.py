"""What people read: notes, tables and the summary."""
