mer: ${method.mer}
