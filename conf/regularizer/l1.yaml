l1: ${method.l1}
