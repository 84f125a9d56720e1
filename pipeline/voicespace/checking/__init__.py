"""What is wrong with a take: in its sound, in its words, or because it never came."""
