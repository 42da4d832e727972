lwf: ${method.lwf}
