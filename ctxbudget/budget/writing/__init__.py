"""Write the cuts that the policies chose into the provider's own messages."""
