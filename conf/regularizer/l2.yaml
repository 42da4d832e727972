l2: ${method.l2}
