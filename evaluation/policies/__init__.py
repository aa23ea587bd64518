"""What a policy is, and adapters for the policies that people have."""
