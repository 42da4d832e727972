gem: ${method.gem}
