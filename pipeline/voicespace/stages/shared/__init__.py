"""What the stages of several folders need."""
