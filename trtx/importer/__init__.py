"""The importers, which turn a trained model into a netdef, a config and weights."""
