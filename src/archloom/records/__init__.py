"""What a run stores: its folder, and the documents in it that users and later runs read."""
