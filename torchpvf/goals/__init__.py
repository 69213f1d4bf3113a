"""One model of a world, learned without rewards, and policies for any goal or reward from it."""
