# Mobile ALOHA: the ALOHA arms on a wheeled base, whose measured speeds follow the joints in the action.
fps: 50
joints: [
  left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle, left_wrist_rotate, left_gripper,
  right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper,
]
append_to_action:
  base_action: [base_linear_speed, base_angular_speed]
