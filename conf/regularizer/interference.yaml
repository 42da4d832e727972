interference: ${method.interference}
