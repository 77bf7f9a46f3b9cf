"""All that reads or writes Lance's files by hand. Check each module at every pylance release."""
