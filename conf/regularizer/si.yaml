si: ${method.si}
