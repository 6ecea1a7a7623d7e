"""The commands of each menu. `features.COMMANDS` combines them into one table."""
