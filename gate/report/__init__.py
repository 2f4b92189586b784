"""What an admin reads."""
