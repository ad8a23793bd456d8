"""Block assembly (PA-DNN): pretrained blocks joined by stitching layers."""
