er: ${method.er}
