"""Take a model to another opset, and composite ops apart."""
